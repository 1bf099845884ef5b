"""What all timing models share: events ordered within a tick, and the record of spans."""
