"""Many trials trained as one batched computation."""
