global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: nforged
    dns_sd_configs:
      - {names: [nforged], type: A, port: 7412}
