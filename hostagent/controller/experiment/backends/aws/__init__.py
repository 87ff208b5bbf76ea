"""The AWS Batch back end."""
