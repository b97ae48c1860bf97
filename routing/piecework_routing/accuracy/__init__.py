"""Accuracy: whether answers are right, judged by how far rivals agree and by other evidence."""
