"""`--map`: the user's function, between the samples that were chosen and the step that prepares them."""
