"""LASSO and elastic net: minimise ½‖b − Ah‖² + Σⱼ l1ⱼ|hⱼ| + ½ Σⱼ l2ⱼhⱼ², perhaps with h ≥ 0."""
