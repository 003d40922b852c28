"""A tokenizer.json that is read by `tokenizers` alone, as importing transformers takes seconds."""

from pathlib import Path
from typing import Any

from tokenizers import Tokenizer


class StandaloneTokenizer:
    """As much of a transformers tokenizer as this package uses, for texts, pairs and windows."""

    def __init__(self, file: Path) -> None:
        self.backend = Tokenizer.from_file(str(file))
        self.pad_token_id: int = (self.backend.padding or {}).get("pad_id", 0)
        self.truncation_side: str = (self.backend.truncation or {}).get("direction", "right")
        self.backend.no_padding()

    def __call__(
        self,
        text: str | list[str],
        text_pair: str | list[str] | None = None,
        max_length: int | None = None,
        add_special_tokens: bool = True,
        **_: Any,
    ) -> dict[str, Any]:
        """The ids, with the segments of pairs. For a lone text or pair, also which ids are special."""
        if max_length is None:
            self.backend.no_truncation()
        else:
            self.backend.enable_truncation(max_length, direction=self.truncation_side)
        if isinstance(text, str):
            return _fields(self.backend.encode(text, text_pair, add_special_tokens=add_special_tokens))
        inputs = text if text_pair is None else list(zip(text, text_pair, strict=True))
        encodings = self.backend.encode_batch_fast(inputs, add_special_tokens=add_special_tokens)
        fields = {"input_ids": [encoding.ids for encoding in encodings]}
        if text_pair is not None:
            fields["token_type_ids"] = [encoding.type_ids for encoding in encodings]
        return fields

    def convert_ids_to_tokens(self, token: int) -> str:
        return str(self.backend.id_to_token(token))


def _fields(encoding: Any) -> dict[str, Any]:
    return {
        "input_ids": encoding.ids,
        "token_type_ids": encoding.type_ids,
        "special_tokens_mask": encoding.special_tokens_mask,
    }
