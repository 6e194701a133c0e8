"""Queue metrics from YuniKorn's REST API. Its event stream leaves out too much to rebuild them."""
