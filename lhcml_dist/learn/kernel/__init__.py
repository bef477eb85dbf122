"""The weighted logistic Nystrom model behind the kernel likelihood-ratio test."""
