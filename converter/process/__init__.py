"""What happens to samples between reader and writer: values, images, tokens, the user's function, models."""
