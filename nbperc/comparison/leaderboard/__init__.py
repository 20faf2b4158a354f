"""The leaderboard: a study of every learner on the standard problems, with its own scores and page."""
