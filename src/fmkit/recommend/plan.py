"""What a recommender is asked to learn, whichever log it is given."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Plan:
    item: str
    user: str | None
    order: str | None
    columns: Any = None
    history: list[tuple[str, str]] = field(default_factory=list)
    pair_keys: tuple[str, ...] = ()
    exclude_seen: bool = True
    context: tuple[str, ...] | None = None  # the only ids beside the user; None means all other columns
    previous_basket: bool = False
    # For an exact textbook model: each query column has its own share of the factors, and items have no bias.
    lanes: tuple[str, ...] = ()

    @property
    def history_keys(self) -> list[str]:
        """The columns whose history is of the ranked column."""
        return [key for key, member in self.history if member == self.item]

    @property
    def roles(self) -> str:
        """What further batches cannot change."""
        names = {"item": self.item, "user": self.user, "order": self.order, "history": self.history or None}
        return ", ".join(f"{name}={value!r}" for name, value in (names | {"pair_features": [*self.pair_keys]}).items())

    @property
    def keeps_events(self) -> bool:
        """Histories, baskets and pair features are made of all events' ids and times."""
        return bool(self.history_keys or self.previous_basket or self.pair_keys)

    @property
    def rank_multiple(self) -> int:
        return max(1, len(self.lanes))
