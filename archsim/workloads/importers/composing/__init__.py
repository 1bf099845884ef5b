"""Builds a Graph from steps that are stated as ONNX and PyTorch state them: images channels first, NumPy's rules.

`Composer` moves values and writes nodes. The other files make larger steps from those. Their functions take the
Composer first, want operands of one element type, and count axes from the front.
"""
