"""The runtime `ecs`: services on Fargate, or on EC2 machines."""
