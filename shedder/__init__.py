"""One site's agent. `run.py` wires the brokers and the records to the deciding code."""
