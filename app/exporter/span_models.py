"""Models whose answer points into a text: entities and questions."""

from typing import Any

from oracle import Loaded
from repository import Repository
from span_oracles import EntityOracle, QuestionOracle
from subject import RefusalError, labels_of
from text_models import Logits, TextModel, text_subject, trial_texts_for
from torch import Tensor, nn


class SpanLogits(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Any]:
        result = self.model(**inputs)
        return {"start_logits": result.start_logits, "end_logits": result.end_logits}


def entity_finder(repository: Repository) -> Loaded:
    model, tokenizer = repository.load_model("AutoModelForTokenClassification"), repository.load("AutoTokenizer")
    texts = trial_texts_for(repository, model, tokenizer, "")
    subject = text_subject(TextModel(Logits(model)), model, {"task": "entities"}, texts, tokenizer.model_max_length)
    subject.labels = labels_of(model.config)
    return subject, EntityOracle(model, texts)


def question_answerer(repository: Repository) -> Loaded:
    model, tokenizer = repository.load_model("AutoModelForQuestionAnswering"), repository.load("AutoTokenizer")
    if tokenizer.padding_side != "right":
        raise RefusalError("it takes the passage before the question, which is not supported")
    texts = trial_texts_for(repository, model, tokenizer, "")
    wrapped = TextModel(SpanLogits(model))
    subject = text_subject(wrapped, model, {"task": "question"}, texts, tokenizer.model_max_length)
    return subject, QuestionOracle(model, texts)
