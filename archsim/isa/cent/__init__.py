"""The CENT instruction set, and the AiM traces that time it. Nothing here knows of any model."""
