"""The linear kernel, solved in w and b: Newton's method, after coordinate descent if X is wide."""
