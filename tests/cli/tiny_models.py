"""Models of transformers with random weights, saved as their libraries save them."""

import json
from pathlib import Path

import numpy as np
import tokenizers
import transformers
from PIL import Image

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "query", ":", "the", "owl", "hunts", "at", "night", "mice", "hide", "Owl"]
LETTERS = ["<pad>", "<s>", "</s>", "<unk>", "|", "A", "B", "'", "S", "."]
# With the usual initializer_range, the outputs would hardly depend on the input.
SIZES = {
    "hidden_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 8,
    "initializer_range": 0.4,
}
TEXT_SIZES = {**SIZES, "vocab_size": len(WORDS), "pad_token_id": 0, "max_position_embeddings": 40}


def text_of(count):
    return " ".join(np.random.default_rng(count).choice(WORDS[4:], count))


def write_photo(name, width=90, height=70):
    pixels = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
    Image.fromarray(pixels).resize((width, height)).save(name)
    return name


def save_text_model(model, folder="model", **options):
    backend = tokenizers.Tokenizer(tokenizers.models.WordPiece({w: i for i, w in enumerate(WORDS)}, unk_token="[UNK]"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    backend.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    special = {f"{name}_token": f"[{name.upper()}]" for name in ("pad", "unk", "cls", "sep")}
    transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **special, **options).save_pretrained(folder)
    model.save_pretrained(folder)
    return folder


def bert(head="Model", **options):
    return getattr(transformers, f"Bert{head}")(transformers.BertConfig(**TEXT_SIZES | options))


def save_embedder(folder="model", base=None, transformer=None, pooling=None, later=(), **options):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Pooling, Transformer

    first = Transformer(save_text_model(base or bert(), f"{folder}-base"), **transformer or {})
    modules = [first, Pooling(SIZES["hidden_size"], **pooling or {}), *later]
    SentenceTransformer(modules=modules, device="cpu", **options).save(folder, create_model_card=False)
    return folder


def save_speech_model(folder="model", family="Wav2Vec2", tokenizer="Wav2Vec2CTCTokenizer", **options):
    front = {"conv_dim": (4, 4), "conv_kernel": (10, 8), "conv_stride": (8, 8)}
    positions = {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}
    config = getattr(transformers, f"{family}Config")(vocab_size=len(LETTERS), **front, **positions, **SIZES)
    getattr(transformers, f"{family}ForCTC")(config).save_pretrained(folder)
    vocabulary = Path(folder, "vocab.json")
    vocabulary.write_text(json.dumps({letter: i for i, letter in enumerate(LETTERS)}))
    getattr(transformers, tokenizer)(str(vocabulary), **options).save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor(sampling_rate=8000).save_pretrained(folder)
    return folder


def save_photo_model(model, processor, folder="model"):
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def save_photo_classifier(folder="model", processor=None, **options):
    config = transformers.ViTConfig(image_size=16, patch_size=4, **SIZES | options)
    processor = processor or transformers.ViTImageProcessor(size={"height": 16, "width": 16})
    return save_photo_model(transformers.ViTForImageClassification(config), processor, folder)
