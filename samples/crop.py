def centre(sample):
    """Keep the middle of each image, and note how bright it is."""
    height, width, _ = sample["image"].shape
    middle = sample["image"][height // 4 : -height // 4, width // 4 : -width // 4]
    return {**sample, "image": middle, "brightness": middle.mean()}
