"""What `help` says of the arguments that several loaders take."""

import inspect

from converter.options import Function

_SHARED = """
Arguments of all loaders:
  size: One number, (height, width), or None for the stored size. Set `.size` to change it between epochs.
  fit: "crop", "pad", "letterbox", "stretch", or "random" for a random-resized crop.
  scale, ratio: The ranges of a random crop's area, and of its width over height.
  crop_ratio: With fit="crop", the share of the side that the centre crop keeps.
  flip: The chance of a horizontal flip. True is 0.5.
  seed: With the epoch and the sample, it decides every random choice.
  normalize: "imagenet", (mean, std), or an object with .mean and .std.
  fields: The names of the fields to load, in order.
  views: A dict of arguments for each view of an image. Images and their annotations then come as tuples.
  mask_fill: The id that pads a mask.
  min_visibility: Drop the boxes that have no area left, or less than this share, with their labels.
  pad_boxes: Pad boxes and their labels to the longest in the batch. A padded label is -1.
  with_geometry: Add an item with the x and y of each image's scale, offset and stored size.
  as_dict: Give the items by name.
  tokenizer, max_tokens: Give each text as (input_ids, attention_mask, dropped).
  drop_text: The share of the texts that are blanked in each epoch."""

_OF_BATCHES = """
Arguments of torch.loader and ffcv.loader:
  dtype, channels_last, device: The type, memory layout and place of the images. Default: float32.
  mixup: The alpha with which images are blended. Labels become (batch, classes).
  operations: Torch modules or functions of the finished item, for the image or in a dict by field.
  order: "sequential", "random" or "quasi_random", which needs few shards or pages at a time.
  buckets: Sizes as (height, width). Each batch takes the one nearest to its images' proportions.
  indices: The samples to load.
  distributed: By default the ranks share each epoch if a process group is running. False gives each all.
  num_workers, batches_ahead: The cores to use, and the batches that are prepared in advance.
  os_cache: False is for a dataset that is larger than memory."""


def listing_batch_arguments(function: Function) -> Function:
    function.__doc__ = f"{inspect.cleandoc(function.__doc__ or '')}\n{_OF_BATCHES}"
    return function


def listing_shared_arguments(function: Function) -> Function:
    function.__doc__ = f"{inspect.cleandoc(function.__doc__ or '')}\n{_SHARED}"
    return function
