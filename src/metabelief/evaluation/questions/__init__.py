"""What `compare` asks of beliefs: the histories, the fresh outcomes, and each belief's answers about them."""
