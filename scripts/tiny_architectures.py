"""Popular architectures of transformers and timm, tiny and with random weights, saved as their libraries save them."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers
from tiny_language_models import tiny_config

CORPUS = [
    "Ada Lovelace met Zoë in São Paulo, and they talked about travel, the weather and a café.",
    "The ferry left at dawn; by noon (12:30) the harbour was out of sight! This example is a photo of what?",
    "ABCDEFGHIJKLMNOPQRSTUVWXYZ abcdefghijklmnopqrstuvwxyz 0123456789",
]
SPECIAL = {"pad_token": "<pad>", "cls_token": "<s>", "sep_token": "</s>", "unk_token": "<unk>"}
MOST_TOKENS = 64
TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
VERDICTS = ["contradiction", "neutral", "entailment"]


def word_pieces() -> tuple[Any, Any]:
    backend = tokenizers.Tokenizer(tokenizers.models.WordPiece(unk_token="<unk>"))
    backend.normalizer = tokenizers.normalizers.BertNormalizer()
    backend.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    backend.post_processor = tokenizers.processors.BertProcessing(("</s>", 2), ("<s>", 1))
    return backend, partial(tokenizers.trainers.WordPieceTrainer, vocab_size=120)


def byte_pairs() -> tuple[Any, Any]:
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=True)
    backend.post_processor = tokenizers.processors.RobertaProcessing(("</s>", 2), ("<s>", 1))
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    return backend, partial(tokenizers.trainers.BpeTrainer, vocab_size=300, initial_alphabet=alphabet)


def unigrams() -> tuple[Any, Any]:
    backend = tokenizers.Tokenizer(tokenizers.models.Unigram())
    backend.normalizer = tokenizers.normalizers.NFKC()
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    backend.post_processor = tokenizers.processors.BertProcessing(("</s>", 2), ("<s>", 1))
    return backend, partial(tokenizers.trainers.UnigramTrainer, vocab_size=120, unk_token="<unk>")


def trained_tokenizer(kind: Callable[[], tuple[Any, Any]], **options: Any) -> Any:
    backend, trainer = kind()
    backend.train_from_iterator(CORPUS, trainer(special_tokens=[*SPECIAL.values()], show_progress=False))
    options = {"model_max_length": MOST_TOKENS, "model_input_names": ["input_ids", "attention_mask"], **options}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **SPECIAL, **options)


def tiny(architecture: str, labels: list[str] | None = None, **changes: Any) -> Any:
    kind = getattr(transformers, architecture)
    if "is_decoder" in kind.config_class().to_dict():
        changes["is_decoder"] = False
    config = tiny_config(kind.config_class, **changes)
    if labels:
        config.id2label, config.label2id = dict(enumerate(labels)), {label: i for i, label in enumerate(labels)}
    torch.manual_seed(0)
    return kind(config).eval()


def save_text(architecture: str, labels: list[str] | None, kind: Any, folder: Path, **changes: Any) -> None:
    tiny(architecture, labels, vocab_size=304, **changes).save_pretrained(folder)
    has_types = architecture.startswith(("Bert", "Electra", "Albert", "MobileBert"))
    names = {"model_input_names": ["input_ids", "token_type_ids", "attention_mask"]} if has_types else {}
    trained_tokenizer(kind, **names).save_pretrained(folder)


def save_embedder(architecture: str, kind: Any, pooling: dict[str, Any], folder: Path, **changes: Any) -> None:
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    save_text(architecture, None, kind, folder / "base", **changes)
    steps = [modules.Transformer(str(folder / "base")), modules.Pooling(32, **pooling), modules.Normalize()]
    model = SentenceTransformer(modules=steps, device="cpu", prompts={"query": "what is the ferry: ", "document": "a "})
    model.save(str(folder), create_model_card=False)


def save_static(folder: Path) -> None:
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Normalize, StaticEmbedding

    steps = [StaticEmbedding(trained_tokenizer(word_pieces), embedding_dim=16), Normalize()]
    SentenceTransformer(modules=steps, device="cpu", prompts={"query": "what: "}).save(
        str(folder), create_model_card=False
    )


def save_photo(architecture: str, processor: str, steps: dict[str, Any], folder: Path, **changes: Any) -> None:
    labels = TAGS if architecture.endswith(("Classification", "Segmentation")) else None
    tiny(architecture, labels, **changes).save_pretrained(folder)
    getattr(transformers, f"{processor}ImageProcessor")(**steps).save_pretrained(folder)


def save_timm(name: str, classes: int, folder: Path, **changes: Any) -> None:
    import timm

    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=classes, **changes)
    timm.models.save_for_hf(model, str(folder), model_args=changes, safe_serialization=True)


def siglip_tokenizer(folder: Path) -> Any:
    import sentencepiece

    ids: dict[str, Any] = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
    with (folder / "spiece.model").open("wb") as file:
        lines = iter([line.lower() for line in CORPUS])
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=lines, model_writer=file, vocab_size=60, hard_vocab_limit=False, minloglevel=2, **ids
        )
    return transformers.SiglipTokenizer(str(folder / "spiece.model"), model_input_names=["input_ids"])


def clip_tokenizer() -> Any:
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    symbols = [*letters, *(letter + "</w>" for letter in letters), "th", "the</w>", "<|startoftext|>", "<|endoftext|>"]
    vocabulary = {symbol: i for i, symbol in enumerate(symbols)}
    return transformers.CLIPTokenizer(vocabulary, [("t", "h"), ("th", "e</w>")], model_max_length=MOST_TOKENS)


def save_towers(family: str, folder: Path) -> None:
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
    text = {
        "vocab_size": 516,
        "max_position_embeddings": MOST_TOKENS,
        "pad_token_id": 1,
        "bos_token_id": 514,
        "eos_token_id": 515,
    }
    model = tiny(f"{family}Model", text_config=sizes | text, vision_config=sizes | PATCHES)
    if family == "Siglip":
        torch.nn.init.constant_(model.logit_scale, 2)
        torch.nn.init.constant_(model.logit_bias, -1)
    model.save_pretrained(folder)
    (siglip_tokenizer(folder) if family == "Siglip" else clip_tokenizer()).save_pretrained(folder)
    getattr(transformers, f"{family}ImageProcessor")(**SQUARE if family == "Siglip" else CROPPED).save_pretrained(
        folder
    )


def save_sound(architecture: str, extractor: str, steps: dict[str, Any], folder: Path, **changes: Any) -> None:
    is_ctc = architecture.endswith("CTC")
    letters = ["<pad>", "<s>", "</s>", "<unk>", "|", "A", "B", "S"]
    tiny(architecture, None if is_ctc else TAGS, **changes, **{"vocab_size": 8} if is_ctc else {}).save_pretrained(
        folder
    )
    getattr(transformers, f"{extractor}FeatureExtractor")(**steps).save_pretrained(folder)
    if is_ctc:
        (folder / "vocab.json").write_text(json.dumps({letter: i for i, letter in enumerate(letters)}))
        transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json")).save_pretrained(folder)


@dataclass
class Architecture:
    task: str
    save: Callable[[Path], None]


def of_text(task: str, architecture: str, kind: Any, **changes: Any) -> tuple[str, Architecture]:
    labels = {"entities": TAGS, "zero-shot": VERDICTS, "text": TAGS, "rerank": ["relevance"]}.get(task)
    return architecture, Architecture(task, partial(save_text, architecture, labels, kind, **changes))


def of_sentences(architecture: str, kind: Any, pooling: dict[str, Any], **changes: Any) -> tuple[str, Architecture]:
    return architecture, Architecture("sentence", partial(save_embedder, architecture, kind, pooling, **changes))


def of_photos(
    task: str, architecture: str, processor: str, steps: dict[str, Any], **changes: Any
) -> tuple[str, Architecture]:
    return architecture, Architecture(task, partial(save_photo, architecture, processor, steps, **changes))


def of_sound(architecture: str, extractor: str, steps: dict[str, Any], **changes: Any) -> tuple[str, Architecture]:
    task = "speech" if architecture.endswith("CTC") else "sound"
    return architecture, Architecture(task, partial(save_sound, architecture, extractor, steps, **changes))


PATCHES: dict[str, Any] = {"image_size": 32, "patch_size": 8}
SQUARE: dict[str, Any] = {"size": {"height": 32, "width": 32}}
CROPPED: dict[str, Any] = {"size": {"shortest_edge": 36}, "crop_size": {"height": 32, "width": 32}}
SHORTER: dict[str, Any] = {"size": {"shortest_edge": 32}}
STAGES: dict[str, Any] = {"hidden_sizes": [8, 8, 16, 16], "depths": [1, 1, 1, 1]}
WINDOWS: dict[str, Any] = {"embed_dim": 8, "depths": [2, 2], "num_heads": [2, 2], "window_size": 4}
SWIN: dict[str, Any] = {**WINDOWS, "image_size": 32, "patch_size": 2}
MIXING: dict[str, Any] = {**STAGES, "num_attention_heads": [1, 1, 2, 2], "decoder_hidden_size": 8}
NECK: dict[str, Any] = {"neck_hidden_sizes": [8, 8, 16, 16], "fusion_hidden_size": 8}
DINO_BACKBONE = {"model_type": "dinov2", "hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 4}
DINO_BACKBONE |= {"image_size": 70, "out_indices": [1, 2, 3, 4], "reshape_hidden_states": False}
WAVES: dict[str, Any] = {
    "conv_dim": (8, 8),
    "conv_kernel": (10, 8),
    "conv_stride": (8, 8),
    "num_conv_pos_embeddings": 4,
}
WAVES |= {"num_conv_pos_embedding_groups": 2}
DEBERTA: dict[str, Any] = {"relative_attention": True, "position_biased_input": False, "pos_att_type": ["p2c", "c2p"]}
DEBERTA |= {"position_buckets": 16, "pooler_hidden_size": 32}
MODERN: dict[str, Any] = {"local_attention": 16, "cls_token_id": 1, "sep_token_id": 2}

ARCHITECTURES: dict[str, Architecture] = dict(
    [
        of_text("entities", "BertForTokenClassification", word_pieces),
        of_text("entities", "RobertaForTokenClassification", byte_pairs),
        of_text("entities", "XLMRobertaForTokenClassification", unigrams),
        of_text("entities", "DebertaV2ForTokenClassification", unigrams, **DEBERTA),
        of_text("entities", "ModernBertForTokenClassification", byte_pairs, **MODERN),
        of_text("entities", "CamembertForTokenClassification", unigrams),
        of_text("question", "DistilBertForQuestionAnswering", word_pieces, dim=32, hidden_dim=48),
        of_text("question", "RobertaForQuestionAnswering", byte_pairs),
        of_text("question", "ElectraForQuestionAnswering", word_pieces),
        of_text("question", "AlbertForQuestionAnswering", unigrams),
        of_text("question", "MobileBertForQuestionAnswering", word_pieces, intra_bottleneck_size=16, embedding_size=16),
        of_text("question", "LongformerForQuestionAnswering", byte_pairs, attention_window=8),
        of_text("zero-shot", "BartForSequenceClassification", byte_pairs),
        of_text("zero-shot", "DebertaV2ForSequenceClassification", unigrams, **DEBERTA),
        of_text("text", "ModernBertForSequenceClassification", byte_pairs, **MODERN),
        of_text("text", "GPT2ForSequenceClassification", byte_pairs),
        of_text("text", "LlamaForSequenceClassification", unigrams),
        of_text("rerank", "BertForSequenceClassification", word_pieces),
        of_text("rerank", "XLMRobertaForSequenceClassification", unigrams),
        of_sentences("BertModel", word_pieces, {"pooling_mode": "cls"}),
        of_sentences("MPNetModel", word_pieces, {}),
        of_sentences("T5EncoderModel", unigrams, {"include_prompt": False}, d_kv=8, d_ff=48),
        of_sentences("Qwen3Model", byte_pairs, {"pooling_mode": "lasttoken"}),
        of_sentences(
            "Gemma3TextModel",
            unigrams,
            {},
            use_bidirectional_attention=True,
            layer_types=["sliding_attention", "full_attention"],
        ),
        ("StaticEmbedding", Architecture("sentence", save_static)),
        of_photos("photo", "ViTForImageClassification", "ViT", SQUARE, **PATCHES),
        of_photos("photo", "BeitForImageClassification", "Beit", SQUARE, **PATCHES, use_relative_position_bias=True),
        of_photos("photo", "SwinForImageClassification", "ViT", SQUARE, **SWIN),
        of_photos("photo", "ResNetForImageClassification", "ConvNext", SHORTER, **STAGES),
        of_photos("photo", "ConvNextV2ForImageClassification", "ConvNext", SHORTER, **STAGES),
        of_photos("photo", "MobileNetV2ForImageClassification", "MobileNetV2", CROPPED, depth_multiplier=0.25),
        of_photos(
            "segments", "SegformerForSemanticSegmentation", "Segformer", {"size": {"height": 64, "width": 64}}, **MIXING
        ),
        of_photos("features", "Dinov2Model", "Bit", CROPPED, image_size=64, patch_size=8),
        of_photos("features", "DINOv3ViTModel", "DINOv3ViT", SQUARE, **PATCHES, num_register_tokens=2),
        of_photos("features", "ViTModel", "ViT", SQUARE, **PATCHES),
        of_photos("features", "SiglipVisionModel", "Siglip", SQUARE, **PATCHES),
        ("timm-resnet", Architecture("timm", partial(save_timm, "test_resnet", 0))),
        ("timm-vit", Architecture("timm", partial(save_timm, "test_vit", 0))),
        ("timm-efficientnet", Architecture("timm", partial(save_timm, "test_efficientnet", 5))),
        ("CLIPModel", Architecture("towers", partial(save_towers, "CLIP"))),
        ("SiglipModel", Architecture("towers", partial(save_towers, "Siglip"))),
        of_photos(
            "depth",
            "DepthAnythingForDepthEstimation",
            "DPT",
            {"size": {"height": 70, "width": 70}, "keep_aspect_ratio": True, "ensure_multiple_of": 14},
            backbone_config=DINO_BACKBONE,
            reassemble_hidden_size=32,
            head_hidden_size=8,
            **NECK,
        ),
        of_photos(
            "depth",
            "DPTForDepthEstimation",
            "DPT",
            {"size": {"height": 64, "width": 64}},
            image_size=64,
            num_hidden_layers=4,
            backbone_out_indices=[0, 1, 2, 3],
            **NECK,
        ),
        of_photos("depth", "GLPNForDepthEstimation", "GLPN", {}, **MIXING),
        of_photos(
            "picture",
            "Swin2SRForImageSuperResolution",
            "Swin2SR",
            {},
            **WINDOWS,
            upsampler="pixelshuffledirect",
            initializer_range=0.05,
        ),
        of_sound("Wav2Vec2ForSequenceClassification", "Wav2Vec2", {}, **WAVES),
        of_sound("HubertForSequenceClassification", "Wav2Vec2", {}, **WAVES),
        of_sound("WavLMForSequenceClassification", "Wav2Vec2", {}, **WAVES, use_weighted_layer_sum=True),
        of_sound("ASTForAudioClassification", "AST", {"max_length": 200}, max_length=200),
        of_sound("WhisperForAudioClassification", "Whisper", {"chunk_length": 2}, max_source_positions=100),
        of_sound("Wav2Vec2ForCTC", "Wav2Vec2", {}, **WAVES),
    ]
)
