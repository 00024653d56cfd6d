"""The stages of a packing step: placing, the item queue, the feasibility mask, the observation."""
