"""The storefront and the dashboards: pages over the functions that the API calls too."""
