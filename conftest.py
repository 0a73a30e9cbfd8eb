pytest_plugins = ["approxbench.suite.plugin", "pytester"]
