"""The Triton kernel that draws Gaussian bumps. One program covers one bump's own square."""

import triton
import triton.language as tl


@triton.jit
def draw(heat, squares, profiles, bumps, height, width, channels, BLOCK: tl.constexpr):
    bump = tl.program_id(0).to(tl.int64)
    squares, profiles = squares + 7 * bump, profiles + 2 * bump
    x, y, channel = tl.load(squares), tl.load(squares + 1), tl.load(squares + 2)
    left, top = tl.load(squares + 3), tl.load(squares + 4)
    across, down = tl.load(squares + 5) - left, tl.load(squares + 6) - top
    sigma, peak = tl.load(profiles), tl.load(profiles + 1)
    area = tl.where((peak > 0) & (across > 0) & (down > 0), across * down, 0)
    heat += bump // bumps * height * width * channels + channel
    start = 0
    while start < area:
        index = start + tl.arange(0, BLOCK)
        column, row = left + index % across, top + index // across
        squared = (column - x) * (column - x) + (row - y) * (row - y)
        value = tl.minimum(tl.exp(-0.5 * squared / (sigma * sigma)), peak)
        cell = (row * width + column).to(tl.int64) * channels
        tl.atomic_max(heat + cell, value, index < area, sem="relaxed")
        start += BLOCK
