"""The steps of a batch's life, from its creation to the news of its end."""
