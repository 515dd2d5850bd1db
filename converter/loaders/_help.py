"""What `help` says of the arguments that all three loaders take."""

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
  tokenizer, max_tokens: Give each text as (input_ids, attention_mask, dropped).
  drop_text: The share of the texts that are blanked in each epoch."""


def listing_shared_arguments(function: Function) -> Function:
    function.__doc__ = f"{inspect.cleandoc(function.__doc__ or '')}\n{_SHARED}"
    return function
