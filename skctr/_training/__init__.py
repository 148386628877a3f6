"""One pass over some rows: the losses, the step sizes and the trainers."""
