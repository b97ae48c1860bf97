"""The connector for web APIs described by Swagger 2.0, OpenAPI 3.0 or OpenAPI 3.1."""
