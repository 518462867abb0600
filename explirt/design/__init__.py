"""Terms and data to arrays, with the recipe that replays this on new data."""
