"""What each kind of model gives a run: its network, batches, loss and files."""
