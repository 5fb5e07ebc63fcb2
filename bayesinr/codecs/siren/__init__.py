"""`siren`: a posterior over the weights of SIRENs, tile by tile (COMBINER, Guo et al., 2023)."""

from bayesinr.codecs.interface import Codec

CODEC = Codec(
    kind="siren",
    opens_in_c=False,
    held_side=64,
    held_pixels=4 * 64**2,
    validates=False,
    is_bayesian=True,
    weights_alone=True,
    together_pixels=lambda machine, _: (
        2**21 if machine.torch_device().type != "cpu" else 64 * 32**2
    ),
)
