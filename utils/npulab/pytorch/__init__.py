"""What the package needs of torch itself: copies of tensors, and a view of its calls."""
