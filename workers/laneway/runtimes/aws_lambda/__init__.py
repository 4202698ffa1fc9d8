"""A worker as a function on AWS Lambda, which does the receiving and hands it one batch at a time."""

SETTINGS_VARIABLE = "LANEWAY_SETTINGS"  # a secret's ARN and version, as a manifest can outgrow a function's variables
MARGIN = 15  # seconds at the end of an invocation, which are kept for settling its messages
