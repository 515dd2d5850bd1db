"""One vector for each image, from a pretrained model: one more step between reader and writer."""
