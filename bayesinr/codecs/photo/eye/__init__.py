"""The encoder's side of `--tune eye`, which aims at a picture that looks right, not at its PSNR.

- `masking` chooses a quantiser step for each area, by how much an error would show there.
- `reweighting` corrects those steps, once the picture has been coded.
- `metric` says how unlike two pictures look, and `objective` makes of it a cost to descend.
- `grain` chooses how much noise a decoder should add where fine texture was lost.
"""
