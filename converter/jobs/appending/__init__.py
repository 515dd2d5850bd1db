"""`--append`: adding samples to a dataset that converter wrote."""
