"""The backward pass of the integer decoder, written out by hand so that a CPU runs it quickly.

It gives the gradient of a picture's cost, which is its nats plus its weighted squared error.
`tape` records the forward pass. `synthesis` goes back from the pixels to the finest level,
`context_model` back through each level's networks, and `coefficients` on to its coefficients.
"""
