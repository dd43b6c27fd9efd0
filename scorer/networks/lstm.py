"""Defines stacked LSTM layers between an embedding and a projection."""

from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn import functional


@dataclass(frozen=True)
class LstmShape:
    vocabulary: int
    width: int  # of the embedding
    hidden: int
    layers: int
    output: int  # there is a projection unless this equals `hidden`
    # fairseq's option, and not a skip connection: a layer above the first reads the sum of the
    # lower layer's outputs at this step and the one before.
    residuals: bool = False


class Lstm(nn.Module):
    def __init__(self, shape: LstmShape, dropout: float = 0.0) -> None:
        super().__init__()
        self.shape = shape
        self.dropout = nn.Dropout(dropout)
        self.embedding = nn.Embedding(shape.vocabulary, shape.width)
        # One module a layer: cuDNN's own dropout between layers ignores the seed of a resumed run.
        self.layers = nn.ModuleList(
            nn.LSTM(shape.hidden if i else shape.width, shape.hidden, batch_first=True)
            for i in range(shape.layers)
        )
        projected = shape.output != shape.hidden
        self.projection = nn.Linear(shape.hidden, shape.output) if projected else nn.Identity()
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -0.1, 0.1)

    def forward(self, tokens: Tensor) -> Tensor:
        """Return final hidden states for `tokens` [rows, length], each row from a zero state."""
        x = self.embedding(tokens)
        for i, layer in enumerate(self.layers):
            if i and self.shape.residuals:
                x = x + functional.pad(x, (0, 0, 1, -1))
            x, _ = layer(self.dropout(x))
        return self.dropout(self.projection(x))
