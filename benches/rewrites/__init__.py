"""The jobs that `apply.py` times. Each module has those of one kind of dataset, and `job.py` what they share."""
