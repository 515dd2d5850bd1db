"""A program that trains with Lightning, Accelerate and the Trainer, and notes what each step was given.

It imports them once, and forks one rank and then two. Each rank writes its notes into the folder.
"""

import json
import multiprocessing
import os
import sys
import zlib
from pathlib import Path

import lightning
import torch
from accelerate import Accelerator
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader, Subset
from transformers import Trainer, TrainingArguments

import converter
from converter.loaders import ffcv
from converter.loaders.torch import dataset, loader, mixed_loader

FOLDER, EPOCHS, BATCH = Path(sys.argv[1]), 3, 4
DATA, CROPS = FOLDER / "a.beton", {"size": 6, "fit": "random"}


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.steps, self.validated = torch.nn.Linear(3 * 6 * 6, 32), [], []

    def forward(self, pixel_values, labels):
        crops = [zlib.crc32(image.numpy().tobytes()) for image in pixel_values]
        self.steps.append(list(zip(labels.tolist(), crops, strict=True)))
        return {"loss": torch.nn.functional.cross_entropy(self.layer(pixel_values.flatten(1)), labels)}

    def training_step(self, batch):
        return self(*batch)

    def validation_step(self, batch):
        self.validated += batch[1].tolist()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

    def notes(self):
        return {"steps": self.steps, "validated": self.validated, "weights": self.layer.bias.tolist()}


def with_lightning(folder, ranks, make, checkpoints=("step=7", "step=6", "epoch=0"), unbroken=True):
    def fit(checkpoint=None):
        every_step = ModelCheckpoint(folder, "{step}", save_top_k=-1, every_n_train_steps=1)
        every_epoch = ModelCheckpoint(folder, "{epoch}", save_top_k=-1)
        trainer = lightning.Trainer(
            accelerator="cpu",
            devices=ranks,
            strategy="ddp" if ranks > 1 else "auto",
            max_epochs=EPOCHS,
            callbacks=[] if checkpoint else [every_step, every_epoch],
            enable_checkpointing=not checkpoint,
            num_sanity_val_steps=0,
            logger=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        trainer.fit(model := Model(), *make(), ckpt_path=checkpoint and folder / f"{checkpoint}.ckpt")
        return model.notes()

    return [fit(each) for each in [None] * unbroken + list(checkpoints)]


def loaders_of(make):
    return lambda: (
        make(DATA, BATCH, shuffle=True, num_workers=1, **CROPS),
        make(DATA, BATCH, 6, num_workers=0),
    )


def split_dataset():
    return [DataLoader(Subset(dataset(DATA, **CROPS), range(22)), BATCH, shuffle=True)]


def mixed_datasets():
    return [mixed_loader([dataset(DATA, **CROPS)], 3 * BATCH, shuffle=True)]


def with_a_larger_batch(folder, ranks):
    """The error of a run that Lightning would cut short."""
    try:
        with_lightning(folder, ranks, lambda: [loader(DATA, 12, shuffle=True, **CROPS)], ["step=2"], False)
    except converter.UsageError as error:
        return str(error)


def with_accelerate(folder):
    def train(is_resumed):
        accelerator, model = Accelerator(cpu=True), Model()
        batches = loader(DATA, BATCH, shuffle=True, num_workers=0, **CROPS)
        wrapped, optimizer, batches = accelerator.prepare(model, model.configure_optimizers(), batches)
        accelerator.register_for_checkpointing(batches)
        if is_resumed:
            accelerator.load_state(folder)
        for _ in range(batches.state_dict()["epoch"], EPOCHS):
            for batch in batches:
                optimizer.zero_grad()
                accelerator.backward(wrapped(*batch)["loss"])
                optimizer.step()
                if len(model.steps) == 7 and not is_resumed:
                    accelerator.save_state(folder)
        accelerator.wait_for_everyone()
        return model.notes()

    return [train(False), train(True)]


def with_trainer(folder):
    def train(checkpoint=None):
        arguments = TrainingArguments(
            folder,
            per_device_train_batch_size=BATCH,
            num_train_epochs=EPOCHS,
            save_steps=1,
            save_strategy="no" if checkpoint else "steps",
            use_cpu=True,
            optim="sgd",
            report_to=[],
            disable_tqdm=True,
        )
        source = converter.open(DATA, fields=["pixel_values=image", "label"], limit=16)
        trainer = Trainer(model := Model(), arguments, train_dataset=dataset(source, as_dict=True, **CROPS))
        trainer.train(checkpoint and str(folder / checkpoint))
        trainer.accelerator.wait_for_everyone()
        return model.notes()

    return [train(), train("checkpoint-3"), train("checkpoint-4")]


def run_rank(rank, ranks):
    folder = FOLDER / str(ranks)
    # As in a script, whose loaders are made before Lightning starts the process group.
    early = [loaders_of(loader)()]
    if ranks > 1:
        numbers = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks}
        os.environ.update({name: str(number) for name, number in numbers.items()})
        os.environ.update(GLOO_SOCKET_IFNAME="lo", MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
        torch.distributed.init_process_group("gloo", f"file://{FOLDER}/group", rank=rank, world_size=ranks)
    notes = {
        "lightning": with_lightning(
            folder / "a", ranks, lambda: early.pop() if early else loaders_of(loader)()
        ),
        "lightning, dataset": with_lightning(folder / "b", ranks, split_dataset, ()),
        "lightning, mixed": with_lightning(folder / "f", ranks, mixed_datasets, ()),
        "larger batch": with_a_larger_batch(folder / "a", ranks),
        "accelerate": with_accelerate(folder / "c"),
        "trainer": with_trainer(folder / "d"),
        "lightning, ffcv": with_lightning(folder / "e", ranks, loaders_of(ffcv.loader)),
    }
    (FOLDER / f"{rank} of {ranks}.json").write_text(json.dumps(notes))


if __name__ == "__main__":
    for ranks in (1, 2):
        context = multiprocessing.get_context("fork")
        processes = [context.Process(target=run_rank, args=(rank, ranks)) for rank in range(ranks)]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
        assert [process.exitcode for process in processes] == [0] * ranks
