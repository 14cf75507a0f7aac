"""What one simulator achieved on one workload."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Timing:
    seconds: float
    # For a peer, set-up and the first round; for fedflock, the whole of a one-round run.
    warm_up_seconds: float
    # The first and last training losses are this many rounds apart.
    rounds: int
    first_loss: float | None
    last_loss: float | None
    parameters: int
    # The peer's fastest variant, or the engine that fedflock used.
    setup: str
    # From fedflock's own records of the long run: its median round, and the share of the rounds'
    # time for which its least busy worker was busy.
    reported_seconds: float | None = None
    busy: float | None = None
    # In gossip, the mean number sent in a round.
    messages: float | None = None

    @property
    def learns(self) -> bool:
        if self.first_loss is None or self.last_loss is None:
            return False
        return self.last_loss < self.first_loss
