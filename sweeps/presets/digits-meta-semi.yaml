# 8x8 handwritten digits (UCI; E. Alpaydin and C. Kaynak, 1998), as shipped with scikit-learn.
method: meta-semi
data:
  source: digits
  labeled: 50
