"""A matrix of jobs, run on this machine, over SSH, on Slurm or on AWS Batch."""
