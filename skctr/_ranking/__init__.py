"""What only rankers need: pairs, towers, their training, and search."""
