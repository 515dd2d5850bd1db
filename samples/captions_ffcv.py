"""Image crops with caption tokens in FFCV, a share of them blanked for classifier-free guidance."""

from pathlib import Path

import converter
from converter.loaders import ffcv

DATA = Path(__file__).parent / "data"
TOKENIZER = "google-bert/bert-base-uncased"
TRAINING = {"size": 64, "fit": "random", "flip": True, "shuffle": True, "fields": ["image", "text"]}

# Tokenise in the pipeline. Any Hugging Face tokenizer, its name or path, or a function will do.
converter.convert(DATA / "captions", "out/captions.beton", overwrite=True)
live = ffcv.loader("out/captions.beton", 4, tokenizer=TOKENIZER, max_tokens=16, drop_text=0.25, **TRAINING)

# Or tokenise once, at conversion. Training then needs no tokenizer.
converter.convert(DATA / "captions", "out/tokens.beton", tokenizer=TOKENIZER, max_tokens=16, overwrite=True)
stored = ffcv.loader("out/tokens.beton", 4, tokenizer="stored", drop_text=0.25, **TRAINING)

for loader in (live, stored):
    for epoch in range(2):
        for images, (input_ids, attention_mask, dropped) in loader:
            print(epoch, images.shape, input_ids.shape, attention_mask.sum(1).tolist(), dropped.tolist())
