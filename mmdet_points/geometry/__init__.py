"""Plain functions on boxes, (..., 4) as (x1, y1, x2, y2), and on points, (..., K, 2) as (x, y)."""
