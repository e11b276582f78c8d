"""Takes a person out of a dataset and its trials. command.py has the steps in their order."""
