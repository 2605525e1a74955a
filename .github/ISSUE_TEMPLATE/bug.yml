name: Bug report
description: A wrong answer, a crash, or something that does not work on your machine.
body:
  - type: textarea
    attributes:
      label: Self-test
      description: >-
        Run `mpsrun doctor --self-test`, and drop the file `mpsrun-self-test.json` here.
        It names your chip, system and libtorch, and holds none of your models or paths.
    validations:
      required: true
  - type: textarea
    attributes:
      label: Command and output
      description: The command that went wrong, run again with `-v`.
      render: shell
    validations:
      required: true
  - type: textarea
    attributes:
      label: What you expected
      description: For wrong numbers, `mpsrun diff MODEL --repro DIR` saves the one operator to attach, with its inputs.
