"""What a shell line will run, as far as that can be known without running it."""
