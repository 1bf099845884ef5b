"""From a Graph to a Plan: the quantiser, the graph passes, and one back end for each kind of machine."""
