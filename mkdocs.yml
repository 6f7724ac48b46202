site_name: jaxrl
strict: true
use_directory_urls: false  # so that site/index.html opens without a server
hooks: [.ci/site_pages.py]

theme:
  name: material
  font: false  # it would fetch fonts
  features: [content.code.copy, navigation.sections]

validation:
  links: { anchors: warn, unrecognized_links: warn }
  nav: { omitted_files: warn }

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 2 }

plugins:
  - search

nav:
  - index.md
  - Training:
      - choosing-an-agent.md
      - runs.md
      - study.md
      - research.md
      - configuration.md
      - agents.md
      - coming-from-sb3.md
      - planning.md
      - games.md
      - accelerators.md
      - scaling.md
  - Environments: [snake.md, environments.md, gymnasium.md, adapters.md]
  - Your own code:
      - write-your-own-environment.md
      - write-your-own-agent.md
      - use-the-parts.md
      - simulation.md
      - replay.md
      - examples.md
  - Reference:
      - reference/training.md
      - reference/agents.md
      - reference/networks.md
      - reference/environments.md
      - reference/simulation.md
      - reference/parts.md
  - Figures: [baselines.md, performance.md, checkup.md]
  - Project: [changelog.md, development.md]
