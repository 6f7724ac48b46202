"""Weights & Biases and MLflow. Their clients run in a process apart, which follows the logs."""
